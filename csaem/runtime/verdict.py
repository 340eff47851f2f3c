"""How a fit or a posterior says whether it can be trusted."""


class Verdict:
    failure: str | None

    @property
    def converged(self) -> bool:
        """Whether every check passed; if not, `message` says why."""
        return self.failure is None

    @property
    def message(self) -> str:
        """Whether it converged and, if not, why."""
        return "Converged." if self.converged else f"Not converged: {self.failure}."

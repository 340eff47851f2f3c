"""`csaem.from_nonmem`."""

import os
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..data.binding.roles import Binding
from ..data.table import Data
from ..model.model import Model
from ..model.symbolic.expressions import inputs_of
from ..runtime.errors import ModelError, listing
from ..runtime.files import FilePath
from .carried import settle_carried
from .code import Interpreter, Scope
from .compartments import Compartments
from .dataset import Dataset
from .dose_timing import settle_dose_timing
from .draft import Draft
from .effects import Effects
from .formulas import Formulas, bare, name_of
from .method import flag_of, lacks_interaction
from .outputs import Outputs
from .parameters import Parameters
from .stream import OF_THE_RUN, Stream


def from_nonmem(path: FilePath) -> tuple[Model, Data]:
    """The model and the data of a NONMEM control stream. It needs `pip install "csaem[nonmem]"`.

    The model's `text` has the stream's own names, and its starting values. The data are read by
    NONMEM's rules. What cannot be carried over is an error that names the record.
    """
    stream = Stream(path)
    try:
        with np.errstate(all="ignore"):
            text, data = _Conversion(stream).result()
    except RecursionError:
        raise ModelError(f"{stream.path} has a formula that is nested too deeply.") from None
    try:
        model = Model(text)
        Binding(model, data).system()
    except ModelError as error:
        line = re.match(r"Model line (\d+): (.*)", str(error), re.DOTALL)
        place = (
            f"In '{text.splitlines()[int(line[1]) - 1].partition('#')[0].strip()}', {line[2]}"
            if line
            else error
        )
        raise ModelError(f"{stream.path} cannot be carried over. {place}") from None
    return model, data


class _Conversion:
    def __init__(self, stream: Stream) -> None:
        self.stream, self.graph, self.draft = stream, Formulas(), Draft()
        self.dataset = Dataset(stream, self.graph)
        self.parameters = Parameters(stream, self.graph)
        self.code = Interpreter(stream, self.graph, self._given())
        self.aliases = {
            new: re.sub(r"\W+", "_", old).strip("_")
            for old, (new, _) in self.code.replacements.items()
        }

    def _given(self) -> Scope:
        """The flags are as during an estimation, and a block under A_0FLG only sets starts."""
        graph, dataset = self.graph, self.dataset
        labels = {x: x for x in dataset.frame.columns} | dataset.synonyms
        scope = {name: graph.input("column", label) for name, label in labels.items()}
        constants = {
            "ICALL": 2,
            "A_0FLG": 1,
            "F_FLAG": flag_of(self.stream),
            "COMACT": 0,
            "NPDE_MODE": 0,
        }
        return scope | self.parameters.scope | {k: graph.constant(x) for k, x in constants.items()}

    def result(self) -> tuple[str, Data]:
        stream, draft, dataset, code = self.stream, self.draft, self.dataset, self.code
        n_groups = self._mixture()
        if dataset.has_doses:
            Compartments(stream, code, dataset, draft)
        record = stream.required("ERROR" if dataset.has_doses else "PRED")
        if idle := stream.all(*["PRED"] if dataset.has_doses else ["DES", "ERROR", "SUBROUTINES"]):
            raise idle[0].fault(
                "this cannot be carried over beside $PK."
                if dataset.has_doses
                else "this cannot be carried over beside $PRED."
            )
        code.run(record)
        if "Y" not in code.scope:
            raise record.fault("Y is never set.")
        draft.add("outputs", "", code.scope["Y"], code.scope["F_FLAG"])
        settle_carried(draft, code, dataset)
        settle_dose_timing(draft, dataset, self.parameters.starts)
        y, flag = draft.lines.pop().args
        outputs = Outputs(record, draft, self.parameters, dataset, y, flag)
        self._settle_columns()
        used = {name_of(x).upper() for x in draft.names()}
        draft.drop_aliases()
        Effects(draft, self.parameters, dataset, n_groups).write(self.aliases)
        frame, names = self._frame(outputs)
        self.parameters.declare_in(draft, self.aliases, list(frame.columns))
        words = {self.graph.input("column", label): name for label, name in names.items()}
        words |= {
            self.graph.input(kind): word
            for kind, word in (("time", "t"), ("dt", "dt"), ("no change", "0*dt"))
        }
        return draft.text(self._remarks(used, outputs), words | outputs.words), dataset.table(frame)

    def _mixture(self) -> int:
        """Returns the number of groups."""
        code, group = self.code, self.graph.input("group")
        if not (record := self.stream.first("MIX")):
            return 1
        before = dict(code.scope)
        code.run(record)
        count = bare(code.scope.get("NSPOP", group)).value
        if (
            count is None
            or not 1 <= count <= 64
            or any(f"P({k + 1})" not in code.scope for k in range(int(count)))
        ):
            raise record.fault("NSPOP must be a number, with a P for each group.")
        chances = [code.scope[f"P({k + 1})"] for k in range(int(count))]
        if count > 1:
            slots = ", ".join(["{}"] * len(chances))
            self.draft.add("effects", f"{{}} ~ Categorical({slots}, first=1)", group, *chances)
        self.draft.hints[group] = "MIXNUM"
        code.scope = before | dict.fromkeys(
            ("MIXNUM", "MIXEST"), group if count > 1 else self.graph.one
        )
        return int(count)

    def _settle_columns(self) -> None:
        """A formula sees these as they stand on its record. csaem reads them otherwise: the time
        runs on between rows, an amount holds until the next dose, and DV is the measurement."""
        draft, graph = self.draft, self.graph
        places = {"TIME": ("equations", "effects"), "AMT": ("equations", "outputs"), "DV": ()}
        if not self.dataset.has_doses:
            del places["AMT"]
        for label, sections in places.items():
            if (column := graph.input("column", label)) in inputs_of(
                draft.roots(*sections), "column"
            ):
                draft.substitute(
                    {column: self.dataset.added(f"{label}_on_row", self.dataset.column(label))}
                )
        draft.substitute({graph.input("column", "TIME"): graph.input("time")})

    def _frame(self, outputs: Outputs) -> tuple[pd.DataFrame, dict[str, str]]:
        """The table, and the name in it of each label."""
        dataset, rows = self.dataset, self.dataset.is_observation
        read = [name for (name,) in inputs_of(self.draft.roots(), "column").values()]
        has_labels = (
            "DVID" in dataset.frame and (dataset.column("DVID") == outputs.labels)[rows].all()
        )
        names = dataset.names(["DVID"] if has_labels else []) | {"DV": outputs.name}
        frame = dataset.frame.assign(DV=outputs.measured)
        frame = frame.drop(columns=[x for x in ("NEWIND", "MDV") if x not in read]).rename(
            columns=names
        )
        if not has_labels and (len(outputs.words) > 1 or len({*dataset.column("CMT")[rows]}) > 1):
            frame["DVID"] = outputs.labels
        if outputs.sides.any():
            frame["CENS"] = outputs.sides
        return frame, names

    def _remarks(self, used: set[str], outputs: Outputs) -> Iterator[str]:
        stream, derived = self.stream, self.dataset.derived
        title = "".join(" ".join(x.text.splitlines()[0].split()[1:]) for x in stream.all("PROBLEM"))
        yield ": ".join(filter(None, [f"From {os.path.basename(stream.path)}", title]))
        kept = {*used, *map(str.upper, derived), "F", "Y", "F_FLAG"}
        if idle := [
            name_of(x) for key, x in self.code.scope.items() if name_of(x) and key not in kept
        ]:
            yield f"Variables that are not needed, or are written out: {listing(idle, 200)}."
        if run := dict.fromkeys(f"${x.name}" for x in stream.all(*OF_THE_RUN)):
            yield f"Records that only steer NONMEM's run: {listing(run)}."
        if lacks_interaction(stream) and outputs.follows_effects:
            yield (
                "Without INTERACTION, NONMEM takes the error's SD at ETA = 0. Here it follows each "
                "subject's own prediction, so the objective functions differ."
            )
        if self._holds_backwards():
            yield 'Covariates hold backwards, so the table needs covariates="next".'
        if derived:
            yield f"Added columns, which a new table needs too: {listing(derived)}."
        if len(outputs.words) > 1:
            yield "In a new table, a column DVID must say which output each measurement is of."
        if outputs.sides.any():
            yield "In a new table, a censored row needs its limit as the measurement, and CENS."

    def _holds_backwards(self) -> bool:
        moving = self.draft.roots("equations", "doses", "effects")
        labels = [name for (name,) in inputs_of(moving, "column").values()]
        counts = self.dataset.frame.groupby("ID")[labels].nunique()
        return self.dataset.has_doses and bool((counts > 1).any(axis=None))

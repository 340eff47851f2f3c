# Fits one of the large models with nlmixr2's SAEM, from the starts that csaem has, and prints
# RESULT, its CPU seconds once compiled, and its estimates as name=value.
# Usage: Rscript large.R eight|ten TABLE
suppressMessages(library(nlmixr2est))
rxode2::setRxThreads(1)
data.table::setDTthreads(1)
arguments <- commandArgs(TRUE)
records <- read.csv(arguments[2])
records <- data.frame(
  ID = records$id + 1, TIME = records$time, DV = records$conc, AMT = records$amt,
  EVID = as.integer(records$amt > 0)
)
setwd(tempdir())

typical <- c(ka_pop = 1, CL_pop = 1, V_pop = 10)
if (arguments[1] == "eight") {
  typical <- c(typical, Q2_pop = 2, V2_pop = 20, Q3_pop = 0.5, V3_pop = 50)
  effects <- c(sub("_pop", "", names(typical)), "F")
  equations <- c(
    "bio <- exp(eta_F)", "f(depot) <- bio",
    "ka <- own_ka; cl <- own_CL; v <- own_V; q <- own_Q2; vp <- own_V2; q2 <- own_Q3; vp2 <- own_V3",
    "cp <- linCmt(ka, cl, v, q, vp, q2, vp2)"
  )
} else {
  typical <- c(typical, ktr = 8)
  effects <- c("ka", "CL", "V")
  equations <- c(
    "rate_tr <- exp(log_ktr)", "d/dt(T1) <- -rate_tr * T1",
    sprintf("d/dt(T%d) <- rate_tr * (T%d - T%d)", 2:8, 1:7, 2:8),
    "d/dt(Gut) <- rate_tr * T8 - own_ka * Gut", "cp <- Central / own_V",
    "d/dt(Central) <- own_ka * Gut - own_CL * cp"
  )
}
varied <- setdiff(effects, "F")
model <- eval(parse(text = c(
  "function() { ini({",
  sprintf("log_%s <- %g", names(typical), log(1.5 * typical)),
  "a <- 0.15", "b <- 0.15", sprintf("eta_%s ~ %g", effects, 0.45^2),
  "})", "model({",
  sprintf("own_%s <- exp(log_%s_pop + eta_%s)", varied, varied, varied),
  equations, "cp ~ add(a) + prop(b) + combined1()", "}) }"
)))

run <- function(...) {
  control <- saemControl(print = 0, calcTables = FALSE, ...)
  suppressMessages(nlmixr2(model, records, "saem", control))
}
invisible(run(nBurn = 2, nEm = 2))
used <- system.time(fit <- run())
estimates <- c(exp(fit$theta[paste0("log_", names(typical))]), fit$theta[c("a", "b")])
estimates <- c(estimates, sqrt(diag(fit$omega))[paste0("eta_", effects)])
labels <- c(names(typical), "a", "b", paste0("w_", effects))
cat("\nRESULT", used[["user.self"]] + used[["sys.self"]], paste0(labels, "=", estimates), "\n")

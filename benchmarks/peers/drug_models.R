# Fits one drug model with nlmixr2, without standard errors, and prints RESULT, its CPU seconds once
# compiled, how many of those were set-up, and its estimates as name=value.
# Usage: Rscript drug_models.R CASE saem|focei TABLE NAME=START ...
suppressMessages(library(nlmixr2est))
rxode2::setRxThreads(1)
data.table::setDTthreads(1)
arguments <- commandArgs(TRUE)
case <- arguments[1]
method <- arguments[2]
records <- read.csv(arguments[3])
pairs <- arguments[-(1:3)]
start <- setNames(as.numeric(sub(".*=", "", pairs)), sub("=.*", "", pairs))
setwd(tempdir())

two_compartments <- function(elimination) c(
  "cp <- Central / own_V",
  "flow <- own_Q * (cp - Deep / own_V2)",
  "d/dt(Gut) <- -own_ka * Gut",
  sprintf("d/dt(Central) <- own_ka * Gut - %s - flow", elimination),
  "d/dt(Deep) <- flow",
  "cp ~ prop(b)"
)
# Only for SAEM, since FOCEi is very slow with it.
closed_form <- c(
  "ka <- own_ka; cl <- own_CL; v <- own_V; q <- own_Q; vp <- own_V2",
  "cp <- linCmt(ka, cl, v, q, vp)",
  "cp ~ prop(b)"
)
equations <- switch(case,
  two_compartment = if (method == "focei") two_compartments("own_CL * cp") else closed_form,
  saturable = two_compartments("own_VM * cp / (own_KM + cp)"),
  warfarin_response = c(
    "cp <- Central / own_V",
    # A transit compartment stands for the lag: with alag(), SAEM goes astray and FOCEi is slow.
    "d/dt(Transit) <- -Transit / own_Tlag",
    "d/dt(Gut) <- Transit / own_Tlag - own_ka * Gut",
    "d/dt(Central) <- own_ka * Gut - own_CL * cp",
    "Response(0) <- own_R0",
    "d/dt(Response) <- own_kout * (own_R0 * (1 - own_Imax * cp / (own_IC50 + cp)) - Response)",
    "pca <- Response",
    "cp ~ add(a) + prop(b) + combined1()",
    "pca ~ add(s)"
  )
)

effects <- sub("^w_", "", grep("^w_", names(start), value = TRUE))
errors <- intersect(c("a", "b", "s"), names(start))
is_share <- effects == "Imax"
typical <- start[paste0(effects, "_pop")]
model <- eval(parse(text = c(
  "function() { ini({",
  sprintf("mu_%s <- %g", effects, log(typical / ifelse(is_share, 1 - typical, 1))),
  sprintf("%s <- %g", errors, start[errors]),
  sprintf("eta_%s ~ %g", effects, start[paste0("w_", effects)]^2),
  "})", "model({",
  sprintf("own_%1$s <- %2$s(mu_%1$s + eta_%1$s)", effects, ifelse(is_share, "expit", "exp")),
  equations, "}) }"
)))

# The first brief run compiles the model, and the second times the set-up.
run <- function(rows, brief) {
  shared <- list(print = 0, calcTables = FALSE, covMethod = 0L, compress = FALSE)
  control <- if (method == "saem") {
    do.call(saemControl, c(shared, list(
      nBurn = if (brief) 2 else 100, nEm = if (brief) 2 else 50, nmc = 1,
      rxControl = rxode2::rxControl(atol = 1e-4, rtol = 1e-4)
    )))
  } else {
    do.call(foceiControl, c(shared, sigdig = 2, maxOuterIterations = if (brief) 0 else 5000))
  }
  suppressMessages(nlmixr2(model, rows, method, control))
}
few <- records[records$ID %in% head(unique(records$ID), 4), ]
invisible(run(few, brief = TRUE))
cpu <- function(used) used[["user.self"]] + used[["sys.self"]]
set_up <- cpu(system.time(run(records, brief = TRUE)))
seconds <- cpu(system.time(fit <- run(records, brief = FALSE)))

mu <- fit$theta[paste0("mu_", effects)]
sds <- sqrt(diag(fit$omega))[paste0("eta_", effects)]
estimates <- c(ifelse(is_share, plogis(mu), exp(mu)), sds, abs(fit$theta[errors]))
labels <- c(paste0(effects, "_pop"), paste0("w_", effects), errors)
cat("\nRESULT", seconds, set_up, paste0(labels, "=", estimates), "\n")

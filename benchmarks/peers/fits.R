# Fits the examples with TMB, nlme and nlmixr2, and prints one tab-separated line for each:
# RESULT, the example, the tool, its best CPU seconds once compiled, and its estimates.
# Usage: Rscript fits.R REPOSITORY
root <- normalizePath(commandArgs(TRUE)[1])
suppressMessages({
  library(TMB)
  library(nlme)
  library(nlmixr2est)
})
rxode2::setRxThreads(1)
data.table::setDTthreads(1)
setwd(tempdir())

race <- function(example, tool, fit) {
  seconds <- numeric()
  for (attempt in 1:4) {
    used <- system.time(estimates <- fit())
    seconds <- c(seconds, used[["user.self"]] + used[["sys.self"]])
  }
  cat("\nRESULT", example, tool, min(seconds), estimates, "\n", sep = "\t")
}

ou <- read.csv(file.path(root, "examples", "ou.csv"))
y <- matrix(ou$y, ncol = length(unique(ou$id)))
invisible(file.copy(file.path(root, "benchmarks", "peers", "ou.cpp"), "."))
invisible(compile("ou.cpp"))
dyn.load(dynlib("ou"))
with_tmb <- function(path) function() {
  start <- list(
    log_tau = log(10), k = 1.5, log_spread = log(c(0.5, 0.5, 0.25, 0.25)),
    own_log_tau = rep(log(10), ncol(y)), own_k = rep(1.5, ncol(y)), path = path
  )
  hidden <- c("own_log_tau", "own_k", if (length(path)) "path")
  model <- MakeADFun(list(y = y, gap = ou$time[1]), start, random = hidden, DLL = "ou", silent = TRUE)
  best <- nlminb(model$par, model$fn, model$gr)$par
  sdreport(model)
  c(best[1:2], exp(best[3:6]))
}
race("ou", "TMB, path by Laplace", with_tmb(y))
race("ou", "TMB, path by Kalman", with_tmb(matrix(0, 0, 0)))

drug <- read.csv(file.path(root, "examples", "theophylline.csv"))
curve <- function(log_ka, log_V, log_CL, dose, time) {
  ka <- exp(log_ka)
  V <- exp(log_V)
  CL <- exp(log_CL)
  dose * ka * (exp(-CL / V * time) - exp(-ka * time)) / (ka * V - CL)
}
race("theophylline", "nlme", function() {
  each <- log_ka + log_V + log_CL ~ 1
  fit <- nlme(
    conc ~ curve(log_ka, log_V, log_CL, Dose, Time), drug,
    fixed = each, random = pdDiag(each), groups = ~Subject, start = log(c(1, 0.5, 0.05))
  )
  c(exp(fixef(fit)), as.numeric(VarCorr(fit)[, "StdDev"]))
})

samples <- data.frame(ID = drug$Subject, TIME = drug$Time, DV = drug$conc, AMT = 0, EVID = 0)
first <- !duplicated(drug$Subject)
doses <- data.frame(ID = drug$Subject[first], TIME = 0, DV = NA, AMT = drug$Dose[first], EVID = 1)
records <- rbind(doses, samples)
records <- records[order(records$ID, records$TIME), ]
one_compartment <- function() {
  ini({
    log_ka <- log(1)
    log_v <- log(0.5)
    log_cl <- log(0.05)
    sigma <- 1
    eta_ka ~ 0.25
    eta_v ~ 0.25
    eta_cl ~ 0.25
  })
  model({
    ka <- exp(log_ka + eta_ka)
    v <- exp(log_v + eta_v)
    cl <- exp(log_cl + eta_cl)
    linCmt() ~ add(sigma)
  })
}
race("theophylline", "nlmixr2 SAEM, closed form", function() {
  control <- saemControl(print = 0, calcTables = FALSE)
  fit <- suppressMessages(nlmixr2(one_compartment, records, "saem", control))
  c(exp(fit$theta[1:3]), sqrt(diag(fit$omega)), fit$theta[["sigma"]])
})

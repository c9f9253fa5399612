# Times one of the tasks of tasks.py, and prints the numbers that must agree.
source("timing.R")
library(fixest)
frame <- read_columns(given$source)

report(switch(arguments[[6]],
  lags = function() {
    feols(y ~ l(x0, 0:2) | unit + year, frame, vcov = ~state, panel.id = ~ unit + year, lean = TRUE)$coeftable[, 1:2]
  },
  `sun-abraham` = function() {
    frame$cohort[frame$cohort == 0] <- 10000L
    aggregate(feols(y ~ x0 + x1 + sunab(cohort, year) | unit + year, frame, vcov = ~state), "att")[1:2]
  },
  conley = function() se(feols(y ~ x0 + x1 + x2 + x3 + x4, frame, vcov = vcov_conley(lat = "lat", lon = "lon", cutoff = 100))),
  selection = function() {
    chosen <- coef(step(lm(y ~ ., frame), direction = "backward", k = log(nrow(frame)), trace = 0))[paste0("x", 0:29)]
    replace(chosen, is.na(chosen), 0)
  }
))

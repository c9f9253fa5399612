# Times fixest on one workload. Prints the best time, the slopes and their errors.
source("timing.R")
work <- setNames(arguments[-(1:5)], c("formula", "vcov", "weights", "width"))
if (dir.exists(given$source)) {
  frame <- read_columns(given$source)
  supply <- function() frame
} else {
  supply <- function() data.table::fread(given$source, nThread = given$cores, showProgress = FALSE)
}
model <- as.formula(work$formula)
covariance <- if (startsWith(work$vcov, "~")) as.formula(work$vcov) else work$vcov
weights <- if (work$weights != "none") reformulate(work$weights)

report(function() {
  table <- fixest::feols(model, supply(), vcov = covariance, weights = weights, lean = TRUE)$coeftable
  table[match(paste0("x", seq_len(as.integer(work$width)) - 1), rownames(table)), 1:2]
})

# Times fixest on one workload by the rule of timing.py. Prints the best time, the slopes and their errors.
arguments <- as.list(commandArgs(trailingOnly = TRUE))
names(arguments) <- c("source", "formula", "vcov", "weights", "width", "repeats", "shortest", "longest", "cores")
given <- type.convert(arguments, as.is = TRUE)
fixest::setFixest_nthreads(given$cores)
fixest::setFixest_notes(FALSE)

read_column <- function(path) {
  switch(tools::file_ext(path),
    text = scan(path, "", sep = "\n", quiet = TRUE),
    integer = readBin(path, "integer", file.size(path) / 4),
    double = readBin(path, "double", file.size(path) / 8)
  )
}

if (dir.exists(given$source)) {
  paths <- list.files(given$source, full.names = TRUE)
  frame <- list2DF(setNames(lapply(paths, read_column), tools::file_path_sans_ext(basename(paths))))
  supply <- function() frame
} else {
  supply <- function() data.table::fread(given$source, nThread = given$cores, showProgress = FALSE)
}
model <- as.formula(given$formula)
covariance <- if (startsWith(given$vcov, "~")) as.formula(given$vcov) else given$vcov
weights <- if (given$weights != "none") reformulate(given$weights)

times <- c()
repeat {
  start <- Sys.time()
  table <- fixest::feols(model, supply(), vcov = covariance, weights = weights, lean = TRUE)$coeftable
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  warm <- sum(times[-1])
  if (warm > given$longest || (length(times) > given$repeats && warm > given$shortest)) break
}
slopes <- match(paste0("x", seq_len(given$width) - 1), rownames(table))
cat(sprintf("%.17g", as.numeric(c(min(times), table[slopes, 1], table[slopes, 2]))) |> sub(pattern = "NA", replacement = "nan"))

# What R's benchmarks share. Their first five arguments are the data, the rule of timing.py, and the cores.
arguments <- as.list(commandArgs(trailingOnly = TRUE))
given <- type.convert(setNames(arguments[1:5], c("source", "repeats", "shortest", "longest", "cores")), as.is = TRUE)
fixest::setFixest_nthreads(given$cores)
fixest::setFixest_notes(FALSE)

read_column <- function(path) {
  switch(tools::file_ext(path),
    text = scan(path, "", sep = "\n", quiet = TRUE),
    integer = readBin(path, "integer", file.size(path) / 4),
    double = readBin(path, "double", file.size(path) / 8)
  )
}

read_columns <- function(folder) {
  paths <- list.files(folder, full.names = TRUE)
  list2DF(setNames(lapply(paths, read_column), tools::file_path_sans_ext(basename(paths))))
}

# Prints the best time of a function, and then its numbers. R compiles nothing, so one slow run is enough.
report <- function(run) {
  times <- c()
  repeat {
    start <- Sys.time()
    answer <- run()
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
    if (sum(times) > given$longest || (length(times) > given$repeats && sum(times[-1]) > given$shortest)) break
  }
  cat(sub("NA", "nan", sprintf("%.17g", as.numeric(c(min(times), answer)))))
}

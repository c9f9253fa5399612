# Fits a formula to a CSV file with lm or feols, and prints the coefficients and then their standard errors.
arguments <- commandArgs(trailingOnly = TRUE)
fit <- if (arguments[1] == "lm") lm else fixest::feols
model <- as.formula(gsub("**", "^", arguments[2], fixed = TRUE))
result <- fit(model, read.csv(arguments[3], colClasses = "numeric"))
table <- if (arguments[1] == "lm") coef(summary(result)) else result$coeftable
cat(sprintf("%.17g", c(table[, 1], table[, 2])))

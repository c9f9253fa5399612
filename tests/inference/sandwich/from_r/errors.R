# Writes errors.csv: run `Rscript errors.R` in this folder.
# The values kept are from sandwich 3.1-3, fixest 0.14.2 and estimatr 1.0.6.
suppressMessages({library(sandwich); library(fixest); library(estimatr)})

# The data are made by formula, so that Python can make the same ones.
i <- 1:240
wave <- function(k) sin(k * i^2)
d <- data.frame(i, firm = (i - 1) %/% 12, year = (i - 1) %% 12, site = i^2 %% 23, z1 = wave(1), z2 = wave(2))
d$x <- wave(3) + sin(d$firm)
d$w <- 1.5 + wave(4)
d$d <- d$z1 + d$z2 / 2 + wave(5)
d$y <- d$x + d$d + wave(5) + wave(6) * (1 + abs(d$x)) + cos(d$firm^2)
d$lat <- 40 + 5 * (i %% 6) + wave(7) / 10
d$lon <- 5 * (i %% 7) + wave(8) / 10

rows <- list()
keep <- function(case, error, df = NA) rows[[case]] <<- data.frame(case, error = unname(error), df = unname(df))
of <- function(v) sqrt(v["x", "x"])

m <- lm(y ~ x + d, d)
for (type in paste0("HC", 0:3)) keep(paste("sandwich", type), of(vcovHC(lm(y ~ x + d, d, weights = w), type)))
for (k in 1:3) keep(paste0("sandwich CR", k), of(vcovCL(m, ~site, type = paste0("HC", k))))
keep("sandwich NW", of(NeweyWest(m, lag = 4, prewhite = FALSE, adjust = TRUE)))

f <- feols(y ~ x + d | firm + year, d, weights = ~w)
vcovs <- list(HC1 = "hetero", HC3 = "hc3", CR1 = ~site, NW = NW(3) ~ firm + year, DK = DK(3) ~ year)
for (name in names(vcovs)) keep(paste("fixest", name), of(vcov(f, vcovs[[name]], ssc = ssc(K.fixef = "full"))))
keep("fixest two-way", of(vcov(feols(y ~ x + d, d), ~firm + site)))
# The places lie in tight groups far apart, so that fixest's approximate distances choose the same pairs.
keep("fixest Conley", of(vcov(feols(y ~ x + d, d), conley(100), ssc = ssc(K.adj = FALSE))) * sqrt(240 / 237))

r <- lm_robust(y ~ x + d, d, clusters = site, fixed_effects = ~year, se_type = "CR2")
keep("estimatr CR2", r$std.error["x"], r$df["x"])
for (type in c("HC2", "HC3")) {
  keep(paste("estimatr instruments", type), iv_robust(y ~ x + d | x + z1 + z2, d, weights = w, se_type = type)$std.error["d"])
}
r <- iv_robust(y ~ x + d | x + z1 + z2, d, clusters = site, se_type = "CR2")
keep("estimatr instruments CR2", r$std.error["d"], r$df["d"])

write.csv(do.call(rbind, rows), "errors.csv", row.names = FALSE, quote = FALSE, na = "")

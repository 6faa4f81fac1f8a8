# Fits C5.0 rules with default settings; prints seconds, rules and accuracy on the test file.
suppressMessages(library(C50))
files <- commandArgs(trailingOnly = TRUE)
train <- read.csv(files[1], stringsAsFactors = TRUE)
test <- read.csv(files[2], stringsAsFactors = TRUE)
attributes <- train[names(train) != "class"]
seconds <- system.time(model <- C5.0(attributes, train$class, rules = TRUE))[["elapsed"]]
cat(seconds, model$size, mean(predict(model, test) == test$class))

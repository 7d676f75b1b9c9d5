"""Running models: batches on one machine, Spark, the HTTP service and the review page."""

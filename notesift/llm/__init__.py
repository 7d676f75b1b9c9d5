"""A large language model on an OpenAI-compatible server, as a `Model`."""

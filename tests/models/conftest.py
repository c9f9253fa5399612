from dense_models import data, drawing, model  # noqa: F401

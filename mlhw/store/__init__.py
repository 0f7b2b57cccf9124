"""The database of runs, studies, the queue and its workers. Only this package imports SQLAlchemy."""

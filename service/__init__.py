"""The HTTP service: routes call sessions, which call the store, tables and estimators."""

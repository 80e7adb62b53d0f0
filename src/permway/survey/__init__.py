"""The records of a survey, their store, and the runner that fills it."""

"""An inspector's review of a finished survey, from Python or in the report's page."""

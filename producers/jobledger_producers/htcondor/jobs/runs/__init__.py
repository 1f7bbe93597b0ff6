"""Recognising a job's runs, which JobStatus does not delimit."""

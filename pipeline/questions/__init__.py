"""Answers the questions.

Runs are loaded as a frame, grouped into pairs or series, and shown as an `Answer`.
"""

"""Trackers for services, whose clients are extras."""

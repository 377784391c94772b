"""Removing noise, blur or compression."""

"""Actors, supervision trees and supervised OS processes. Knows nothing of models or tools."""

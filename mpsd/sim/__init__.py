"""Simulated GPUs and a stand-in control daemon, for the demo and the tests."""

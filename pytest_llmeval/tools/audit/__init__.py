"""Mutation testing for cases: do their checks tell a wrong answer from the right one?"""

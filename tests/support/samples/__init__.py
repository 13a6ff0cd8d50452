"""A module for each task, with what the contract test needs of it.

write_input(folder) writes one input, and write_data(folder) a tiny data set. Both return the path.
tile(card) is an input for the network, and SHORT_RECIPE what lets a recipe learn within seconds.
"""

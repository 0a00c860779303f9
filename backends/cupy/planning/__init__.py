"""Works out what a call does on the device, once for each set of shapes and attributes.

An operator's host code never sees an array. It gets views, which are shapes and strides in numbered
buffers, and adds steps to a plan: kernel launches and matrix products. A device turns the plan into
a function, and later calls only allocate the buffers and fill in their addresses.
"""

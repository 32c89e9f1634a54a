"""The compiler for `traced` methods. It knows tensors, and no algorithm.

tracing     runs a method once, and notes what it read and stored in one of `traces`
recording   turns each of PyTorch's operations into nodes of a graph, by `operations` and `decompositions`
simplify    drops the nodes that repeat others or go unused
fusion      groups nodes into kernels, each one loop
loops       writes a kernel in LLVM's language, with `arithmetic` and `products`
program     joins the kernels into one function of a table of addresses
binding     fills that table for one agent, and watches what the trace took for granted
calls       decides at each call whether to run a program, to trace anew or to run eagerly
"""

"""The operations on Gaussian blocks. Each is a routine of its own, which a purely discrete model never compiles.

A Gaussian is held in a square-root form: its covariance is L D L', where L is unit lower triangular (the *links*) and D
is diagonal (each node's *variance* given those before it). No variance is ever found by a subtraction, so none can
turn negative. A node that was read has a variance of exactly 0, and no links.

Only nodes that are uncertain in some lane get a *slot*, which is a row and a column of L. In the other lanes that slot
holds zeros, and a zero changes no bit of any sum. So batching changes no result, and a slice whose nodes were all read
costs what a regression does.
"""

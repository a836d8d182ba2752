"""Fits whose terms are too many for one dense Hessian. They go by elimination or by gradients."""

"""dlinear against its floors and its peers: python -m benchmarks --help"""

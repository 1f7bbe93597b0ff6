"""The places where records are kept. One contract test suite covers them all."""

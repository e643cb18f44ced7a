"""Users' images on their way to and from the methods. Reading and writing import no JAX."""

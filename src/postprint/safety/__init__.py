"""Methods that guard or audit a model. All are defensive."""

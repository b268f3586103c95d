"""Tables, diagnoses and TensorBoard runs, all read from populations."""

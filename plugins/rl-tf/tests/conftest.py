def pytest_collection_finish(session):
    """A first run on the CPU hides the GPUs from TensorFlow, so claim them for the GPU tests."""
    if any(item.get_closest_marker("gpu") for item in session.items):
        from rlcore_tf.backend import TfBackend
        from rlcore_tf.loading import tf

        if tf.config.list_physical_devices("GPU"):
            TfBackend().devices(1, fake=False)

"""The emitter of portable C."""

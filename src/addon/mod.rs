//! The only code that knows napi.

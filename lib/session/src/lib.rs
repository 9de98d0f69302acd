//! Authenticated, encrypted connections.

//! Nodes as real processes.

//! Flows of video, audio and data in shared memory.

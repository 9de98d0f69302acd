//! All that a stranger sends to a listener before it is authenticated.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_session::fuzz::HANDSHAKE);

//! ST 2038 buffers and ancillary grains.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_media::ancillary::fuzz::ANCILLARY);

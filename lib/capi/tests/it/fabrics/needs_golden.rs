//! Target information that the reference wrote.

use super::program;
use crate::c::{scratch, succeed};

#[test]
#[ignore = "needs MXL_GOLDEN"]
fn it_is_read_written_back_and_matched_by_ours() {
    succeed(program("golden").command().arg(scratch().path()));
}

//! The console with real nodes and writers, through HTTP and through Chromium.

mod access;
mod browser;
mod http;
mod page;
mod previews;
mod routing;
#[path = "../../../tests/support/site.rs"]
mod site;
mod support;

//! The processes that use Grainline, and check all that it gives them.

mod c_api;
mod c_reader;
mod c_writer;
mod coverage;
mod pacing;
mod pipeline;
mod rank;
mod reader;
mod stop;
mod writer;

use anyhow::Result;

use crate::media::Flow;
use crate::message::{Assignment, Role, Style};

/// Does its job until SIGTERM.
pub fn act(assignment: Assignment) -> Result<()> {
    // A panic on any thread is a crash, and must not pass for a hang.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        std::process::abort();
    }));
    stop::on_sigterm()?;
    grainline::os::guard_against_truncation();
    if matches!(assignment.role, Role::Writer(_)) {
        pacing::obey_input();
    }
    let (domain, plant) = (assignment.domain.as_path(), assignment.plant);
    match &assignment.role {
        Role::Writer(Flow::CVideo) => c_writer::write(domain),
        Role::Writer(Flow::GstVideo) => pipeline::write(domain),
        Role::Writer(flow) => writer::write(domain, *flow, plant),
        Role::Rank(settings) => rank::run(domain, settings, plant),
        Role::Reader(style, flows) => std::thread::scope(|scope| {
            for &flow in flows {
                scope.spawn(move || {
                    let outcome = match style {
                        Style::C => c_reader::read(domain, flow),
                        Style::Pipeline => pipeline::read(domain, flow),
                        _ => reader::read(
                            domain,
                            flow,
                            *style,
                            plant.filter(|_| flow == Flow::Video),
                        ),
                    };
                    outcome.unwrap_or_else(|error| panic!("reading {}: {error:#}", flow.name()));
                });
            }
            Ok(())
        }),
    }
}

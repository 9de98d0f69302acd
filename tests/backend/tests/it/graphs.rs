//! One graph on grain after grain. On CUDA it is captured once; the test backend queues it anew.

use grainline::payload::{Buffer, Conversion, Device, Stream};
use grainline::{
    Definition, Error, GrainReader, GrainWriter, GraphFilter, Payload, PixelFormat, Rate,
    WriterOptions,
};
use grainline_test_support::{DEADLINE, TempDomain};

use crate::cuda::capture;
use crate::support::Gate;

conformance! {
    one_graph_serves_every_slot,
    a_result_is_invalid_unless_its_source_held,
}

const SLOTS: u64 = 4;

/// Inverts RGBA.
struct Inverter {
    source: (GrainWriter, GrainReader),
    result: (GrainWriter, GrainReader),
    filter: GraphFilter,
    launch: Box<dyn Fn()>,
    stream: Stream,
    _tensor: Buffer,
    _domain: TempDomain,
}

impl Inverter {
    fn new(device: Device, payloads: [Payload; 2]) -> Self {
        let folder = TempDomain::new();
        let domain = grainline::Domain::open(&folder).unwrap();
        let video = || {
            Definition::video(50, 4, Rate::hz(25))
                .pixel_format(PixelFormat::Rgba)
                .build()
                .unwrap()
        };
        let [source, result] = payloads.map(|payload| {
            let options = WriterOptions::new().slots(SLOTS as u32).payload(payload);
            let writer = domain.grain_writer(&video(), &options).unwrap();
            let reader = domain.grain_reader(writer.id()).unwrap();
            (writer, reader)
        });
        let filter = GraphFilter::new(device, &[video()], &video()).unwrap();
        let plain = Conversion::new(&video()).unwrap().indirect();
        let inverted = plain.normalize([1.0; 3], [-1.0; 3]).unwrap();
        let (stream, tensor) = (
            device.stream().unwrap(),
            device.alloc(plain.tensor_len()).unwrap(),
        );
        let (input, output, between) = (filter.input(0), filter.output(), tensor.region());
        // SAFETY: the filter and the tensor live as long as the graph.
        let launch = capture(&stream, move |stream| unsafe {
            stream.unpack(&inverted, between, input).unwrap();
            stream.pack(&plain, output, between).unwrap();
        });
        Self {
            source,
            result,
            filter,
            launch,
            stream,
            _tensor: tensor,
            _domain: folder,
        }
    }

    fn write(&self, index: u64) {
        self.source.0.write(index, &[index as u8; 800]).unwrap();
    }

    fn run(&mut self, index: u64) -> grainline::Result<()> {
        let (grain, loan) = (
            self.source.1.try_get_slices(index, 1)?,
            self.result.0.open(index)?,
        );
        self.filter.run(&self.stream, loan, &[grain], || {
            (self.launch)();
            Ok::<_, Error>(())
        })
    }

    #[track_caller]
    fn check(&self, index: u64) {
        let (found, level) = (
            self.result.1.get(index, DEADLINE).unwrap(),
            255 - index as u8,
        );
        assert_eq!(
            found.to_vec().unwrap(),
            [level, level, level, 255].repeat(200)
        );
    }
}

fn one_graph_serves_every_slot(device: Device) {
    for payloads in [
        [device.into(), device.into()],
        [Payload::host(), Payload::host()],
    ] {
        let mut inverter = Inverter::new(device, payloads);
        (inverter.launch)();
        for first in [1, 4, 7] {
            // The host runs ahead of the device.
            (first..first + 3).for_each(|index| inverter.write(index));
            let gate = (first > 1).then(|| Gate::close(&inverter.stream));
            (first..first + 3).for_each(|index| inverter.run(index).unwrap());
            drop(gate);
            (first..first + 3).for_each(|index| inverter.check(index));
        }
        // A stray launch finds a new grain in the input's slot, and no output.
        inverter.write(9 + SLOTS);
        (inverter.launch)();
        inverter.stream.synchronize().unwrap();
        inverter.check(9);
    }
}

fn a_result_is_invalid_unless_its_source_held(device: Device) {
    let mut inverter = Inverter::new(device, [Payload::host(), device.into()]);
    inverter.write(1);
    inverter.run(1).unwrap();
    inverter.check(1);

    inverter.write(2);
    let gate = Gate::close(&inverter.stream);
    inverter.run(2).unwrap();
    inverter.write(2 + SLOTS);
    drop(gate);
    assert!(inverter.result.1.get(2, DEADLINE).unwrap().is_invalid());

    inverter.source.0.write_invalid(7).unwrap();
    inverter.run(7).unwrap();
    assert!(inverter.result.1.get(7, DEADLINE).unwrap().is_invalid());

    inverter.source.0.open(8).unwrap().commit_slices(2).unwrap();
    assert!(
        inverter
            .run(8)
            .unwrap_err()
            .to_string()
            .contains("whole grains")
    );
}

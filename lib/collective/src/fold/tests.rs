use super::*;

fn available() -> Vec<Vectors> {
    let mut all = vec![Vectors::Portable];
    #[cfg(target_arch = "x86_64")]
    all.extend([Vectors::Avx2, Vectors::Avx512]);
    all.retain(|&vectors| vectors <= Vectors::best());
    all
}

fn output_at(bytes: &mut [u8], bypass_cache: bool) -> Output {
    let to = region_of_mut(bytes);
    Output { to, bypass_cache }
}

fn fold(vectors: Vectors, element: Element, operator: Operator, inputs: &[&[u8]]) -> Vec<u8> {
    let len = inputs[0].len();
    // Starts off alignment, with a guard byte at each end.
    let mut output = vec![0xa5; len + 2];
    let mut second = output.clone();
    let inputs: Vec<_> = inputs.iter().map(|input| region_of(input)).collect();
    let fold = Fold {
        inputs: &inputs,
        output: output_at(&mut output[1..][..len], false),
        also: Some(output_at(&mut second[1..][..len], false)),
    };
    // SAFETY: all buffers have `len` bytes, and `available` lists what the processor has.
    unsafe { fold.run_with(vectors, element, operator) };
    assert_eq!((output[0], output[len + 1]), (0xa5, 0xa5));
    assert!(second == output);
    output[1..=len].to_vec()
}

#[test]
fn every_instruction_set_matches_the_oracle() {
    for element in Element::ALL {
        for (inputs, count) in [
            (1, 130),
            (2, 0),
            (2, 63),
            (3, 64),
            (8, 200),
            (9, 1024 + 64 + 3),
        ] {
            let inputs: Vec<_> = (0..inputs)
                .map(|seed| oracle::sample(element, count, seed))
                .collect();
            let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
            for operator in Operator::ALL {
                let expected = oracle::fold(element, operator, &inputs);
                for vectors in available() {
                    let same = fold(vectors, element, operator, &inputs) == expected;
                    assert!(
                        same,
                        "{vectors:?} {operator} of {} x {count} {element}",
                        inputs.len()
                    );
                }
            }
        }
    }
}

#[test]
fn corners_have_their_documented_bits() {
    for vectors in available() {
        let of_f32 = |operator, a: u32, b: u32| {
            let (a, b) = (a.to_ne_bytes().repeat(64), b.to_ne_bytes().repeat(64));
            u32::from_ne_bytes(
                fold(vectors, Element::F32, operator, &[&a, &b])[..4]
                    .try_into()
                    .unwrap(),
            )
        };
        assert_eq!(of_f32(Operator::Min, 0, 0x8000_0000), 0x8000_0000);
        assert_eq!(of_f32(Operator::Max, 0x8000_0000, 0), 0);
        assert_eq!(of_f32(Operator::Max, 0xffc1_2345, 0x3f80_0000), 0x7fc0_0000);
        assert_eq!(of_f32(Operator::Sum, 0x7f80_0000, 0xff80_0000), 0x7fc0_0000);
        // 2048 + 1 + 1 stays 2048 if it is rounded to f16 after each addition.
        let [big, one, total] =
            [2048.0, 1.0, 2050.0].map(|value| f16::from_f32(value).to_ne_bytes().repeat(64));
        assert_eq!(
            fold(vectors, Element::F16, Operator::Sum, &[&big, &one, &one]),
            total
        );
    }
}

#[test]
fn the_callers_flush_to_zero_mode_is_neither_used_nor_lost() {
    let (smallest, standard) = (1u32.to_ne_bytes().repeat(64), arithmetic::mode::get());
    arithmetic::mode::set(standard | arithmetic::mode::NON_STANDARD);
    let sum = fold(
        Vectors::best(),
        Element::F32,
        Operator::Sum,
        &[&smallest, &smallest],
    );
    let after = arithmetic::mode::get();
    arithmetic::mode::set(standard);
    assert_eq!(sum, 2u32.to_ne_bytes().repeat(64));
    assert_eq!(
        after & arithmetic::mode::NON_STANDARD,
        arithmetic::mode::NON_STANDARD
    );
}

#[test]
fn identities_change_nothing() {
    for element in Element::ALL {
        for operator in Operator::ALL {
            // The first three samples are ordinary numbers.
            let values = oracle::sample(element, 3, 7);
            let identity = identity(element, operator).repeat(3);
            assert_eq!(
                oracle::fold(element, operator, &[&identity, &values]),
                values
            );
        }
    }
}

#[test]
fn bypassing_the_cache_changes_no_byte() {
    for (element, start) in Element::ALL
        .into_iter()
        .flat_map(|element| [0, 16, 21].map(|start| (element, start)))
    {
        let [a, b] = [1, 2].map(|seed| oracle::sample(element, 700, seed));
        let (len, inputs) = (a.len(), [region_of(&a), region_of(&b)]);
        let mut buffer = vec![0; len + 128];
        let mut other = buffer.clone();
        let second = other.as_ptr().align_offset(64) + start;
        let second = &mut other[second..][..len];
        let start = buffer.as_ptr().align_offset(64) + start;
        let fold = Fold {
            inputs: &inputs,
            output: output_at(&mut buffer[start..][..len], true),
            also: Some(output_at(second, true)),
        };
        // SAFETY: all four buffers have `len` bytes.
        unsafe { fold.run(element, Operator::Sum) };
        assert!(buffer[start..][..len] == oracle::fold(element, Operator::Sum, &[&a, &b]));
        assert!(buffer[start..][..len] == *second);
        for len in [3, len] {
            // SAFETY: as above.
            unsafe { streaming::copy(buffer[start..].as_mut_ptr(), a.as_ptr(), len) };
            assert!(buffer[start..][..len] == a[..len]);
        }
        assert!(
            buffer[..start]
                .iter()
                .chain(&buffer[start + len..])
                .all(|&byte| byte == 0)
        );
    }
}

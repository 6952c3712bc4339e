use hal_channel::{ElementType, ErrorKind, Layout, Tensor};

use crate::support::*;

#[test]
fn a_shape_that_disagrees_with_its_bytes_is_refused() {
    let refusal = error(Tensor::new(&[2, 3], &[0f32; 5]));
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    assert_eq!(refusal.to_string(), "F32[2, 3] takes 24 bytes, not 20");

    let layout = Layout::new(ElementType::Bf16, &[3]).unwrap();
    assert_eq!(kind(Tensor::from_bytes(layout, &[0; 3])), ErrorKind::InvalidInput);
    let buffer = cpu().alloc::<u16>(4).unwrap();
    assert_eq!(kind(Tensor::from_buffer(&[5], &buffer)), ErrorKind::InvalidInput);
    assert_eq!(kind(number(1).with_element(ElementType::F16)), ErrorKind::InvalidInput);
}

#[test]
fn absurd_shapes_are_refused() {
    for shape in [&[usize::MAX, 2][..], &[1 << 32, 1 << 32], &[0, usize::MAX], &[1; 65]] {
        assert_eq!(kind(Layout::of::<u8>(shape)), ErrorKind::InvalidInput, "{shape:?}");
    }
    let (sender, _receiver) = channel("huge", 1);
    let half = Layout::of::<u8>(&[isize::MAX as usize]).unwrap();
    assert_eq!(kind(sender.reserve(&half)), ErrorKind::OutOfMemory);
    assert_eq!(kind(sender.reserve([half.clone(), half])), ErrorKind::InvalidInput);
    sender.try_send(number(1)).unwrap();
}

#[test]
fn an_empty_batch_is_refused() {
    let (sender, _receiver) = channel("empty", 1);
    assert_eq!(kind(sender.send(Vec::<Tensor<'_>>::new())), ErrorKind::InvalidInput);
}

#[test]
fn elements_are_reached_only_as_their_own_type_or_bits() {
    let (sender, receiver) = channel("types", 1);
    let one = Tensor::new(&[1], &[0x3f80u16]).unwrap().with_element(ElementType::Bf16).unwrap();
    assert_eq!(kind(one.buffer::<u16>()), ErrorKind::InvalidInput);
    sender.send(one).unwrap();

    let batch = receiver.recv().unwrap().into_batch().unwrap();
    assert_eq!(batch[0].element(), ElementType::Bf16);
    assert_eq!(read::<u16>(&batch[0]).unwrap(), [0x3f80]);
    assert_eq!(error(batch[0].buffer::<i16>()).to_string(), "Bf16[1] does not hold I16");
    assert_eq!(kind(batch[0].as_slice::<u16>()), ErrorKind::InvalidInput);

    let mut slot = sender.reserve(Layout::of::<f32>(&[2]).unwrap()).unwrap();
    assert_eq!(kind(slot.elements_mut::<u32>(0)), ErrorKind::InvalidInput);
    assert_eq!(kind(slot.bytes_mut(1)), ErrorKind::InvalidInput);
}

#[cfg(feature = "half")]
#[test]
fn half_precision_types_travel() {
    use half::{bf16, f16};

    let (sender, receiver) = channel("half", 1);
    let (a, b) = ([f16::from_f32(1.5)], [bf16::from_f32(-2.0)]);
    sender.send([Tensor::new(&[1], &a).unwrap(), Tensor::new(&[1], &b).unwrap()]).unwrap();
    let batch = receiver.recv().unwrap().into_batch().unwrap();
    assert_eq!(read::<f16>(&batch[0]).unwrap(), a);
    assert_eq!(read::<bf16>(&batch[1]).unwrap(), b);
    assert_eq!(kind(batch[0].buffer::<bf16>()), ErrorKind::InvalidInput);
}

pub(crate) mod shim;

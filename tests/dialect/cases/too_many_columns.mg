// The largest buffer is blamed.
// passes: tensor_allocation
mg.kernel @"too_many_columns"() {version = 1, arch = "sm_100a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 4, names = [], buffers = []} {
  %small = mg.tmem {buffer = #mg.tensor_buffer<shape = [128, 256], dtype = bf16, split = 1, copies = 1, packed = true, holds_scales = false>, name = "small"}
  %large = mg.tmem {buffer = #mg.tensor_buffer<shape = [2, 64, 200], dtype = f32, split = 1, copies = 1, packed = true, holds_scales = false>, name = "large"}  // ! needs 528 columns
}

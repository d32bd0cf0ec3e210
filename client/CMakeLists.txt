floret_layer(client PUBLIC floret_kernels)

floret_layer(actors PUBLIC floret_kernels PRIVATE ${CAF_CORE} ${CAF_IO} ${CAF_OPENSSL} OpenSSL::SSL)

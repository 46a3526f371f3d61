"""One subpackage an op. Each exposes `OP`, an implementation of `tilepick._op.Op`."""

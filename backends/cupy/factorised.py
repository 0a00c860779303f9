"""Factorised transposed convolutions, as two in a row."""

from convspec.backends.cupy.convolution import Conv, ConvTranspose
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.views import View
from convspec.backends.geometry import Sizes, geometry_along


class _TwoSteps:
    first: ConvTranspose
    second: Conv | ConvTranspose
    """Its input is the first one's output, and it adds the bias."""

    def forward(self) -> View:
        return self.second.forward()

    def _gradients(self, grad: View) -> tuple[View, View, dict[str, View]]:
        """Of the first weight, the second weight, and the rest."""
        of_second = self.second.backward(grad)
        of_first = self.first.backward(of_second.pop("x"))
        return of_first.pop("weight"), of_second.pop("weight"), of_first | of_second


class Decomposed(_TwoSteps):
    def __init__(
        self,
        plan: Plan,
        x: View,
        weight_h: View,
        weight_w: View,
        bias: View | None,
        **geometry: Sizes,
    ) -> None:
        down, across = (geometry_along(axis, geometry) for axis in range(2))
        self.first = ConvTranspose(plan, x, weight_h[..., None], None, groups=1, **down)
        between = self.first.forward()
        self.second = ConvTranspose(plan, between, weight_w[:, :, None], bias, groups=1, **across)

    def backward(self, grad: View) -> dict[str, View]:
        by_height, by_width, rest = self._gradients(grad)
        return rest | {"weight_h": by_height[..., 0], "weight_w": by_width[:, :, 0]}


class Separable(_TwoSteps):
    def __init__(
        self,
        plan: Plan,
        x: View,
        depthwise: View,
        pointwise: View,
        bias: View | None,
        **geometry: Sizes,
    ) -> None:
        self.first = ConvTranspose(plan, x, depthwise, None, groups=x.shape[1], **geometry)
        self.second = Conv(
            plan,
            self.first.forward(),
            pointwise.transpose()[..., None, None],
            bias,
            stride=(1, 1),
            padding=(0, 0),
            padding_end=(0, 0),
            dilation=(1, 1),
            groups=1,
            padding_mode="zeros",
        )

    def backward(self, grad: View) -> dict[str, View]:
        by_depthwise, by_pointwise, rest = self._gradients(grad)
        return rest | {"depthwise": by_depthwise, "pointwise": by_pointwise[..., 0, 0].transpose()}

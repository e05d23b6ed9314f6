// Bindings of column ranges, feature transforms, axes and expansions.
#include "bindings/convert.h"
#include "bindings/execution.h"
#include "bindings/registration.h"
#include "core/expansion.h"
#include "core/expansion_batch.h"
#include "core/tile.h"

namespace sgct::bindings {
namespace {

// Transforms that are converted from Python once and applied many times.
struct FeatureTransforms {
  std::vector<FeatureTransform> transforms;
};

py::tuple compute_column_ranges(const py::tuple& rows, const py::tuple& options) {
  const PythonRowBatch batch(rows);
  ColumnRanges ranges = run_without_gil(options, [&](Executor& executor) {
    return sgct::compute_column_ranges(batch.view, executor);
  });
  return py::make_tuple(to_array(std::move(ranges.minima)), to_array(std::move(ranges.maxima)));
}

Expansion create_expansion(const py::sequence& transforms, const py::sequence& terms,
                           const Array<Index>& positions, const Array<double>& coefficients) {
  return {to_space(transforms, terms), to_vector(positions), to_vector(coefficients)};
}

Array<double> predict_expansion(const Expansion& self, const py::tuple& rows,
                                const py::tuple& options) {
  const PythonRowBatch batch(rows);
  Array<double> values(batch.view.row_count);
  double* const value_data = values.mutable_data();
  run_without_gil(options,
                  [&](Executor& executor) { self.predict(batch.view, value_data, executor); });
  return values;
}

py::tuple predict_with_jacobian(const Expansion& self, const py::tuple& rows,
                                const py::tuple& options) {
  const PythonRowBatch batch(rows);
  Array<double> values(batch.view.row_count);
  Array<double> jacobian({batch.view.column_count, batch.view.row_count});
  double* const value_data = values.mutable_data();
  double* const jacobian_data = jacobian.mutable_data();
  run_without_gil(options, [&](Executor& executor) {
    self.predict_with_jacobian(batch.view, value_data, jacobian_data, executor);
  });
  return py::make_tuple(values, jacobian.attr("T"));
}

ExpansionBatch create_expansion_batch(const py::sequence& transforms, const py::sequence& terms,
                                      const Array<Index>& positions,
                                      const Array<float>& coefficients) {
  require(coefficients.ndim() == 2 && coefficients.shape(0) == positions.size(),
          "coefficients must have the shape (", positions.size(), ", expansion_count)");
  return {to_space(transforms, terms), to_vector(positions), coefficients.data(),
          coefficients.shape(1)};
}

Array<double> predict_expansion_batch(const ExpansionBatch& self, const py::tuple& rows,
                                      const py::tuple& options) {
  const PythonRowBatch batch(rows);
  Array<double> values({batch.view.row_count, self.expansion_count()});
  double* const value_data = values.mutable_data();
  run_without_gil(options,
                  [&](Executor& executor) { self.predict(batch.view, value_data, executor); });
  return values;
}

FeatureTransforms create_transforms(const py::sequence& transforms) {
  FeatureTransforms converted{to_transforms(transforms)};
  for (const FeatureTransform& transform : converted.transforms) transform.validate();
  return converted;
}

py::tuple apply_transforms(const FeatureTransforms& self, const py::tuple& rows, bool with_slopes,
                           const py::tuple& options) {
  const PythonRowBatch batch(rows);
  const auto transform_count = static_cast<Index>(self.transforms.size());
  Array<double> values({transform_count, batch.view.row_count});
  Array<double> slopes({with_slopes ? transform_count : 0, batch.view.row_count});
  double* const value_data = values.mutable_data();
  double* const slope_data = with_slopes ? slopes.mutable_data() : nullptr;
  run_without_gil(options, [&](Executor& executor) {
    sgct::apply_transforms(self.transforms, batch.view, value_data, slope_data, executor);
  });
  return py::make_tuple(values, slopes);
}

py::tuple evaluate_axis(const py::sequence& transforms, const py::sequence& term,
                        const py::tuple& rows) {
  const PythonRowBatch batch(rows);
  const Space space = to_space(transforms, py::make_tuple(term));
  require_size("term", space.get_term_axes(0), 1);
  const Index row_count = batch.view.row_count;
  const Index active_count = space.axes()[0].active_count();
  Array<std::int32_t> indices(row_count);
  Array<double> values({active_count, row_count});
  Executor executor;
  Tile tile(space, batch.view, row_count);  // one tile holds all rows
  tile.for_each_tile(0, row_count, executor, [&] {
    const AxisValues& axis_values = tile.get_axis_values(0);
    std::copy_n(axis_values.indices, tile.row_count(), indices.mutable_data());
    for (Index side = 0; side < active_count; ++side) {
      std::copy_n(axis_values.values[side], tile.row_count(), values.mutable_data(side));
    }
  });
  return py::make_tuple(indices, values);
}

}  // namespace

void register_models(py::module_& module) {
  module.def("compute_column_ranges", compute_column_ranges);
  module.def("evaluate_axis", evaluate_axis);

  py::class_<Expansion>(module, "Expansion", py::module_local())
      .def(py::init(&create_expansion))
      .def("predict", predict_expansion)
      .def("predict_with_jacobian", predict_with_jacobian);

  py::class_<ExpansionBatch>(module, "ExpansionBatch", py::module_local())
      .def(py::init(&create_expansion_batch))
      .def("predict", predict_expansion_batch);

  py::class_<FeatureTransforms>(module, "FeatureTransforms", py::module_local())
      .def(py::init(&create_transforms))
      .def("apply", apply_transforms);
}

}  // namespace sgct::bindings
